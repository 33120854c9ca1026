//! The credentials beyond the user and the process id.

use std::fs;
use std::os::fd::AsRawFd;

use busway_tests::*;

use crate::descriptors::without_descriptors;
use crate::policy::default_policy;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSES, [the_groups_are_those_of_the_socket, the_security_label_is_the_processs]);
    add!(
        suite,
        Target::BUSD,
        [the_process_descriptor_is_the_peers, a_caller_without_descriptors_gets_the_rest]
    );
}

fn credentials(name: &str) -> Message {
    Message::driver("GetConnectionCredentials").arg(name)
}

fn the_groups_are_those_of_the_socket(bus: &Bus) {
    let user = User { groups: vec![4002, 4001], ..User::named("daemon") };
    bus.reconfigure(&default_policy(r#"<allow user="*"/>"#));
    let client = user.act(|| bus.client());
    let all = bus.ask(credentials(&client.name())).value();
    assert_eq!(all.get("UnixUserID"), Some(&user.uid.into()));
    assert_eq!(all.get("UnixGroupIDs").unwrap().items(), [user.gid, 4001, 4002].map(Value::from));
}

fn the_security_label_is_the_processs(bus: &Bus) {
    let client = bus.client();
    let all = bus.ask(credentials(&client.name())).value();
    let Some(label) = all.get("LinuxSecurityLabel") else { skip("no security module labels sockets here") };
    let own = fs::read_to_string("/proc/self/attr/current").unwrap();
    assert_eq!(*label, Value::Bytes(format!("{}\0", own.trim_end_matches(['\n', '\0'])).into()));
}

fn the_process_descriptor_is_the_peers(bus: &Bus) {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    if version < vec![6, 5] {
        skip("SO_PEERPIDFD needs Linux 6.5");
    }
    let [subject, mut asker] = bus.clients();
    for (name, pid) in [(&*subject.name(), std::process::id()), (DRIVER, bus.pid())] {
        let reply = asker.call(credentials(name));
        assert_eq!((reply.args[0].get("ProcessFD"), reply.fds.len()), (Some(&Value::Fd(0)), 1), "{reply:?}");
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", reply.fds[0].as_raw_fd())).unwrap();
        assert!(info.contains(&format!("\nPid:\t{pid}\n")), "{name}: {info}");
    }
}

fn a_caller_without_descriptors_gets_the_rest(bus: &Bus) {
    let mut client = without_descriptors(bus);
    let all = client.call(credentials(&client.name())).value();
    assert_eq!((all.get("ProcessID"), all.get("ProcessFD")), (Some(&std::process::id().into()), None));
}
