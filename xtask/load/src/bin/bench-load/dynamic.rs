//! C libraries are opened at run time, so that building the workspace needs no development package.

use std::ffi::{c_char, c_void};

pub type Object = *mut c_void;
pub type Text = *const c_char;

/// Defines `library()`, which gives these functions of a file in a Debian package.
macro_rules! library {
    ($file:literal in $package:literal; $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Library {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Library {
            fn open() -> Option<Self> {
                // SAFETY: the name is a C string, and the library is made to be loaded like this.
                let handle = unsafe { libc::dlopen(concat!($file, "\0").as_ptr().cast(), libc::RTLD_NOW) };
                (!handle.is_null()).then_some(())?;
                Some(Self {
                    // SAFETY: the library stays open, each type is the one in its header, and null is `None`.
                    $($name: unsafe {
                        let symbol = libc::dlsym(handle, concat!(stringify!($name), "\0").as_ptr().cast());
                        std::mem::transmute::<Object, Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>>(symbol)?
                    },)*
                })
            }
        }

        fn library() -> anyhow::Result<&'static Library> {
            static LIBRARY: std::sync::LazyLock<Option<Library>> = std::sync::LazyLock::new(Library::open);
            LIBRARY.as_ref().ok_or_else(|| anyhow::anyhow!("cannot load {}: install {}", $file, $package))
        }
    };
}

pub(crate) use library;
