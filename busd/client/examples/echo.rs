//! A service and its caller, both on the inline lane, with a file descriptor each way.
//!
//! ```sh
//! cargo xtask run -- cargo run -q -p busway --example echo
//! ```

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

const NAME: &str = "com.example.Echo";
const CALLS: u32 = 1000;

struct Echo;

#[zbus::interface(name = "com.example.Echo", proxy(default_service = "com.example.Echo", default_path = "/"))]
impl Echo {
    fn echo(&self, text: String) -> String {
        text
    }

    /// Answers one pipe with another.
    fn shout(&self, input: zbus::OwnedFd) -> zbus::fdo::Result<zbus::OwnedFd> {
        let shouted = read(input).and_then(|text| pipe_with(&text.to_uppercase()));
        shouted.map_err(|error| zbus::fdo::Error::IOError(error.to_string()))
    }
}

fn pipe_with(text: &str) -> io::Result<zbus::OwnedFd> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(text.as_bytes())?;
    Ok(OwnedFd::from(reader).into())
}

fn read(pipe: zbus::OwnedFd) -> io::Result<String> {
    io::read_to_string(io::PipeReader::from(OwnedFd::from(pipe)).take(4096))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> zbus::Result<()> {
    let service = busway::builder::session().await.name(NAME).serve_at("/", Echo).build().await?;
    let caller = busway::session().await?;
    for (role, connection) in [("service", &service), ("caller", &caller)] {
        let lane =
            if busway::is_inline(connection) { "on the inline lane" } else { "connected the ordinary way" };
        println!("The {role} is {lane}.");
    }

    let echo = EchoProxy::new(&caller).await?;
    for number in 0..CALLS {
        assert_eq!(echo.echo(number.to_string()).await?, number.to_string());
    }
    println!("{CALLS} calls came back.");
    println!("Through two pipes: {}", read(echo.shout(pipe_with("hello")?).await?)?);
    Ok(())
}
