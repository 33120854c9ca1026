//! The table of the `org.freedesktop.DBus` interface. Most handlers live in the modules beside this one.

use super::{Call, INTERFACES, Interface, NAME, Property, activation, credentials, method, names, rules};
use crate::Bus;
use crate::error::Error;
use crate::marshal::{Value, Writer};

pub(super) const INTERFACE: Interface = Interface {
    name: NAME,
    any_path: true,
    optional: false,
    methods: &[
        method("Hello", &[], "s", names::hello),
        method("RequestName", &["s", "u"], "u", names::request),
        method("ReleaseName", &["s"], "u", names::release),
        method("StartServiceByName", &["s", "u"], "u", activation::start),
        method("UpdateActivationEnvironment", &["a{ss}"], "", activation::update_environment),
        method("NameHasOwner", &["s"], "b", names::has_owner),
        method("ListNames", &[], "as", names::list),
        method("ListActivatableNames", &[], "as", activation::list),
        method("AddMatch", &["s"], "", rules::add),
        method("RemoveMatch", &["s"], "", rules::remove),
        method("GetNameOwner", &["s"], "s", names::owner),
        method("ListQueuedOwners", &["s"], "as", names::queued_owners),
        method("GetConnectionUnixUser", &["s"], "u", credentials::user),
        method("GetConnectionUnixProcessID", &["s"], "u", credentials::process),
        method("GetAdtAuditSessionData", &["s"], "ay", credentials::audit_data),
        method("GetConnectionSELinuxSecurityContext", &["s"], "ay", credentials::selinux_context),
        method("GetId", &[], "s", id),
        method("GetConnectionCredentials", &["s"], "a{sv}", credentials::all),
    ],
    signals: &[("NameOwnerChanged", &["s", "s", "s"]), ("NameLost", &["s"]), ("NameAcquired", &["s"])],
    properties: &[
        Property { name: "Features", value: || vec!["HeaderFiltering"] },
        Property { name: "Interfaces", value: optional_interfaces },
    ],
};

fn id(bus: &mut Bus, _: &mut Call<'_>) -> Result<Writer, Error> {
    Ok(Writer::of(Value::Str(&bus.settings.id)))
}

fn optional_interfaces() -> Vec<&'static str> {
    INTERFACES.iter().filter(|interface| interface.optional).map(|interface| interface.name).collect()
}
