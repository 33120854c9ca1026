//! Private networks. A namespace has no name, and vanishes with its last handle, socket and process.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;

use rustix::thread::{CapabilitySet, LinkNameSpaceType, move_into_link_name_space};

use crate::{Process, on_a_thread, require, run, skip, tool};

/// A network namespace.
pub struct Host(File);

impl Host {
    /// One that has only loopback. Skips the test if it cannot be made.
    pub fn alone() -> Self {
        require(CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN, "a private network");
        let mut founder =
            Process::spawn(Command::new(tool("unshare")).args(["--net", "sh", "-c", "echo; exec sleep 600"]));
        if founder.next_line().is_none() {
            skip(format!("no private network: {}", founder.log().trim()));
        }
        let host = Self(File::open(format!("/proc/{}/ns/net", founder.id())).expect("the namespace"));
        host.ip("link set lo up");
        host
    }

    /// Runs `work` on a thread in this namespace. The sockets, threads and processes that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_a_thread(|| {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).expect("setns");
            work()
        })
    }

    /// Runs `ip` here, once for each line, and returns what it printed.
    pub fn ip(&self, lines: &str) -> String {
        self.iproute("ip", lines)
    }

    /// The same with `tc`.
    pub fn tc(&self, lines: &str) -> String {
        self.iproute("tc", lines)
    }

    fn iproute(&self, program: &str, lines: &str) -> String {
        // One process for all lines, since an emulated machine is slow to start one.
        let batch = tempfile::NamedTempFile::new().expect("a temporary file");
        std::fs::write(&batch, format!("{lines}\n")).expect("writing the commands");
        let mut command = Command::new(tool(program));
        let output = self.enter(|| run(command.arg("-batch").arg(batch.path())));
        assert!(output.status.success(), "{program} failed on:\n{lines}\n{}", output.stderr);
        output.stdout
    }
}

/// Two hosts and the link between them.
pub struct Net {
    pub client: Host,
    pub server: Host,
}

impl Net {
    /// The name of the link on both hosts.
    pub const LINK: &str = "eth0";
    /// The hosts' IPv4 and IPv6 addresses on it.
    pub const CLIENT: [IpAddr; 2] = Self::addresses(0, 2);
    pub const SERVER: [IpAddr; 2] = Self::addresses(0, 1);

    pub fn linked() -> Self {
        let net = Self::unlinked();
        net.link(Self::LINK, 0);
        net
    }

    pub fn unlinked() -> Self {
        Self { client: Host::alone(), server: Host::alone() }
    }

    /// The IPv4 and IPv6 address of a host on a subnet. The server is host 1, and the client host 2.
    pub const fn addresses(subnet: u8, host: u8) -> [IpAddr; 2] {
        [
            IpAddr::V4(Ipv4Addr::new(10, 77, subnet, host)),
            IpAddr::V6(Ipv6Addr::new(0xfd77, 0, 0, subnet as u16, 0, 0, 0, host as u16)),
        ]
    }

    /// Adds a veth link that has this name on both hosts. As on a wire, no packet is longer than 1,514 bytes.
    pub fn link(&self, name: &str, subnet: u8) {
        let configure = |host| {
            let [v4, v6] = Self::addresses(subnet, host);
            format!(
                "address add {v4}/24 dev {name}\naddress add {v6}/64 dev {name} nodad\n\
                 link set {name} gso_max_segs 1 addrgenmode none\nlink set {name} up"
            )
        };
        let server = format!("/proc/{}/fd/{}", std::process::id(), self.server.0.as_raw_fd());
        self.client
            .ip(&format!("link add {name} type veth peer name {name} netns {server}\n{}", configure(2)));
        self.server.ip(&configure(1));
    }

    /// Sets or changes the speed of [`Self::LINK`] toward the client, and the length of its queue in time.
    pub fn bottleneck(&self, bits_per_second: u64, queue_millis: u32) {
        self.server.tc(&format!(
            "qdisc replace dev {} root handle 1: tbf rate {bits_per_second} burst 3200 latency {queue_millis}ms",
            Self::LINK
        ));
    }
}
