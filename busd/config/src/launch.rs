//! What the privileged launcher may run for a name.
//!
//! The name is all that the launcher takes from the daemon. The command and the user come from a file that
//! is called after that name, lies in a service directory, and says the same name.

use busway_shared::validate::Syntax;

use crate::error::{Error, Place};
use crate::service::{self, ServiceDir, ServiceFile};

/// A command, and whom to run it as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The program, then its arguments. Never empty.
    pub arguments: Vec<String>,
    /// For [`Account::find`](crate::Account::find).
    pub user: String,
}

/// Why there is nothing to launch for a name.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("{0:?} is not a valid bus name")]
    InvalidName(String),
    #[error("no service directory holds {0}.service; name the service's file so")]
    NotFound(String),
    #[error(transparent)]
    InvalidFile(#[from] Error),
}

impl LaunchError {
    /// The name of the D-Bus error for the caller.
    pub fn name(&self) -> &'static str {
        match self {
            Self::InvalidName(_) => "org.freedesktop.DBus.Error.Spawn.ServiceNotValid",
            Self::NotFound(_) => "org.freedesktop.DBus.Error.Spawn.ServiceNotFound",
            Self::InvalidFile(_) => "org.freedesktop.DBus.Error.Spawn.FileInvalid",
        }
    }
}

impl Launch {
    /// Reads `NAME.service` from the first of `directories` in which that is a service file.
    pub fn find(directories: &[ServiceDir], name: &str) -> Result<Self, LaunchError> {
        // A bus name holds no slash, so the path stays in its directory.
        if !Syntax::BusName.accepts(name.as_bytes()) {
            return Err(LaunchError::InvalidName(name.to_owned()));
        }
        let mut broken = None;
        let paths = directories.iter().map(|directory| directory.path.join(format!("{name}.service")));
        for path in paths.filter(|path| path.exists()) {
            match ServiceFile::read(&path) {
                Ok(file) => return Ok(Self::from_file(file, name)?),
                // The bus passed over this file too, and listed the next.
                Err(error) => broken = broken.or(Some(error)),
            }
        }
        Err(broken.map_or_else(|| LaunchError::NotFound(name.to_owned()), Into::into))
    }

    fn from_file(file: ServiceFile, name: &str) -> Result<Self, Error> {
        let place = Place::whole(&file.service.file);
        if file.name != name {
            return Err(place.error(format!("Name is {}; it must be {name}", file.name)));
        }
        let arguments = service::arguments(&file.service)?;
        let user = file.service.user.ok_or_else(|| place.error("a system service needs User=; add it"))?;
        Ok(Self { arguments, user })
    }
}
