//! The table of the `org.freedesktop.DBus` interface. Most handlers live in the modules beside this one.

use super::{
    Call, INTERFACES, Interface, NAME, Property, Sequel, activation, credentials, method, names, rules,
};
use crate::error::Error;
use crate::marshal::{Value, Writer};
use crate::{Bus, Settings};

pub(super) const INTERFACE: Interface = Interface {
    name: NAME,
    any_path: true,
    optional: false,
    methods: &[
        method("Hello", &[], "s", names::hello),
        method("RequestName", &["s", "u"], "u", names::request),
        method("ReleaseName", &["s"], "u", names::release),
        method("StartServiceByName", &["s", "u"], "u", activation::start),
        method("UpdateActivationEnvironment", &["a{ss}"], "", activation::update_environment).privileged(),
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
        method("ReloadConfig", &[], "", reload),
        method("GetId", &[], "s", id),
        method("GetConnectionCredentials", &["s"], "a{sv}", credentials::all),
    ],
    signals: &[
        ("NameOwnerChanged", &["s", "s", "s"]),
        ("NameLost", &["s"]),
        ("NameAcquired", &["s"]),
        ("ActivatableServicesChanged", &[]),
    ],
    properties: &[
        Property { name: "Features", value: features },
        Property { name: "Interfaces", value: optional_interfaces },
    ],
};

fn id(bus: &mut Bus, _: &mut Call<'_>) -> Result<Writer, Error> {
    Ok(Writer::of(Value::Str(&bus.settings.id)))
}

fn reload(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let limit = bus.settings.limits.max_replies_per_connection;
    if bus.reloads.count(call.from) >= limit {
        return Err(Error::TooManyCalls(limit));
    }
    bus.reloads.request(Some(call.asker), call.host);
    call.sequel = Sequel::AnswerLater;
    Ok(Writer::default())
}

fn features(settings: &Settings) -> Vec<&'static str> {
    let systemd = settings.systemd_activation.then_some("SystemdActivation");
    ["ActivatableServicesChanged", "HeaderFiltering"].into_iter().chain(systemd).collect()
}

fn optional_interfaces(_: &Settings) -> Vec<&'static str> {
    INTERFACES.iter().filter(|interface| interface.optional).map(|interface| interface.name).collect()
}
