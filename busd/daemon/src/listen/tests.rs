use std::net::{TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::io::{FdFlags, fcntl_getfd};
use tempfile::tempdir;

use super::*;

fn bind(path: &Path) -> Result<Listener> {
    one(&Address::Path(path.to_owned()))
}

fn one(address: &Address) -> Result<Listener> {
    Ok(Listener::bind(address, &mut Vec::new())?.remove(0))
}

fn open(text: &str, inherited: impl Into<Vec<OwnedFd>>) -> Result<Vec<Listener>> {
    Listener::open(&text.parse().unwrap(), &mut inherited.into())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = format!("{:#}", result.unwrap_err());
    assert!(error.starts_with("cannot listen on ") && error.contains(cause), "{error}");
}

/// Connects to the address that `listener` gives, and checks that the connection arrives there.
#[track_caller]
fn assert_reachable(listener: &Listener) {
    let address = match listener.address().parse::<Listen>().unwrap().alternatives.remove(0) {
        Address::Path(path) => SocketAddr::from_pathname(path),
        Address::Abstract(name) => SocketAddr::from_abstract_name(name),
        other => panic!("clients cannot connect to {other:?}"),
    };
    let _client = UnixStream::connect_addr(&address.unwrap()).unwrap();
    net::accept(listener).unwrap();
}

#[test]
fn both_sockets_are_open_to_all_never_block_and_go_with_their_listeners() {
    let directory = tempdir().unwrap();
    let listener = bind(&directory.path().join("my bus,1")).unwrap();
    let inline = listener.bind_inline().unwrap().unwrap();
    for (listener, name) in [(listener, "my bus,1"), (inline, "my bus,1.inline")] {
        let path = directory.path().join(name);
        assert_reachable(&listener);
        assert_eq!(net::accept(&listener).unwrap_err(), Errno::AGAIN);
        assert_eq!(fcntl_getfd(&listener), Ok(FdFlags::CLOEXEC));
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o7777, 0o777);
        drop(listener);
        assert!(!path.exists());
    }
}

#[test]
fn a_directory_gets_a_new_socket_for_each_bus() {
    let directory = tempdir().unwrap();
    let listeners = [(); 2].map(|()| one(&Address::Dir(directory.path().to_owned())).unwrap());
    listeners.iter().for_each(assert_reachable);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
}

#[test]
fn an_abstract_name_has_one_listener_and_no_lane() {
    let address = Address::Abstract(format!("busway test {}", random_name().unwrap()).into());
    let listener = one(&address).unwrap();
    assert_reachable(&listener);
    assert!(listener.bind_inline().unwrap().is_none());
    assert_refused(one(&address), "in use");
}

#[test]
fn a_replaced_listener_leaves_its_successor_alone() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("bus");
    drop(UnixListener::bind(&path).unwrap());
    let first = bind(&path).unwrap();
    let second = bind(&path).unwrap();
    drop(first);
    assert_reachable(&second);
}

#[test]
fn what_is_not_a_socket_is_never_removed() {
    let directory = tempdir().unwrap();
    let [bus, file, link] = ["bus", "bus.inline", "link"].map(|name| directory.path().join(name));
    let listener = bind(&bus).unwrap();
    fs::write(&file, "precious").unwrap();
    symlink(&bus, &link).unwrap();
    assert_refused(bind(&file), "another file is there");
    assert_refused(bind(&link), "another file is there");
    assert_refused(listener.bind_inline(), "another file is there");
    listener.remove_stale_inline();
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
    assert!(link.is_symlink());
}

#[test]
fn a_dead_bus_loses_its_inline_socket() {
    let directory = tempdir().unwrap();
    let stale = directory.path().join("bus.inline");
    drop(UnixListener::bind(&stale).unwrap());
    bind(&directory.path().join("bus")).unwrap().remove_stale_inline();
    assert!(!stale.exists());
}

#[test]
fn the_longest_path_still_has_room_for_a_lane() {
    let directory = tempdir().unwrap();
    let of_length =
        |length: usize| directory.path().join("x".repeat(length - directory.path().as_os_str().len() - 1));
    assert_reachable(&bind(&of_length(MAX_NAME)).unwrap().bind_inline().unwrap().unwrap());
    assert_refused(bind(&of_length(MAX_NAME + 1)), "at most 99");
}

#[test]
fn a_missing_directory_is_named_as_the_cause() {
    assert_refused(bind(&tempdir().unwrap().path().join("absent/bus")), "directory does not exist");
}

#[test]
fn the_runtime_address_needs_its_variable() {
    assert_eq!(runtime_path(Some("/run/user/7".into())).unwrap(), Path::new("/run/user/7/bus"));
    assert_refused(runtime_path(None), "XDG_RUNTIME_DIR");
    assert_refused(runtime_path(Some("".into())), "XDG_RUNTIME_DIR");
}

#[test]
fn the_first_alternative_that_works_is_taken() {
    let directory = tempdir().unwrap();
    let path = directory.path().display();
    let listeners = open(&format!("systemd:;unix:path={path}/a;unix:path={path}/b"), []).unwrap();
    assert_eq!(listeners.iter().map(Listener::address).collect::<Vec<_>>(), [format!("unix:path={path}/a")]);
}

#[test]
fn inherited_sockets_are_told_apart_by_their_paths_and_keep_their_files() {
    let directory = tempdir().unwrap();
    let paths = ["bus", "bus.inline"].map(|name| directory.path().join(name));
    let listeners =
        open("systemd:", paths.each_ref().map(|path| UnixListener::bind(path).unwrap().into())).unwrap();
    listeners.iter().for_each(assert_reachable);
    assert_eq!(net::accept(&listeners[0]).unwrap_err(), Errno::AGAIN);
    assert_eq!(listeners.iter().map(Listener::is_inherited_inline).collect::<Vec<_>>(), [false, true]);
    assert!(listeners[0].is_beside(&listeners[1]) && !listeners[1].is_beside(&listeners[0]));
    drop(listeners);
    assert!(paths.iter().all(|path| path.exists()));
}

#[test]
fn systemd_must_pass_listening_sockets() {
    assert_refused(open("systemd:", []), "no socket was passed");
    assert_refused(open("systemd:", [UnixStream::pair().unwrap().0.into()]), "ListenStream=");
}

#[test]
fn an_inherited_tcp_socket_is_named_by_its_number() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let expected = format!("tcp:host=127.0.0.1,port={},family=ipv4", socket.local_addr().unwrap().port());
    assert_eq!(open("systemd:", [socket.into()]).unwrap()[0].address(), expected);
}

#[test]
fn a_tcp_address_tells_the_port_that_the_kernel_chose() {
    let listener = open("tcp:host=bus.example,bind=127.0.0.1", []).unwrap().remove(0);
    let address = listener.address();
    let port =
        address.strip_prefix("tcp:host=bus.example,port=").unwrap().strip_suffix(",family=ipv4").unwrap();
    let _client = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    assert!(listener.bind_inline().unwrap().is_none());
    assert_refused(open(&format!("tcp:host=127.0.0.1,port={port}"), []), "in use");
    assert_refused(open("tcp:host=127.0.0.1,family=ipv6", []), "no address");
}
