//! Calls and their echoes between two zbus programs that connect with the `busway` crate. Where it gets no lane,
//! they run on zbus's own sockets.
//!
//! The KIND `call` gives each program a current-thread runtime, and `threads` a multi-thread one. WIDTH is unused.
//! Those that begin with `zbus:` are the kinds of [`busway_load::properties`].

mod client;

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use busway_load::{Args, Party, properties};
use tokio::runtime::Builder;

const NAME: &str = "org.busway.Bench";
const PATH: &str = "/org/busway/Bench";

struct Echo;

#[zbus::interface(name = "org.busway.Bench")]
impl Echo {
    fn echo(&self, number: u32, text: String) -> (u32, String) {
        (number, text)
    }
}

fn main() -> Result<()> {
    let args = Args::begin()?;
    if let Some(role) = args.kind.strip_prefix("zbus:") {
        return properties::run::<client::Connection>(&args, role);
    }
    let (mut runtime, echo) = match args.kind.as_str() {
        "call" => (Builder::new_current_thread(), Some("echo")),
        "echo" => (Builder::new_current_thread(), None),
        "threads" => (Builder::new_multi_thread(), Some("threads-echo")),
        "threads-echo" => (Builder::new_multi_thread(), None),
        kind => bail!("unknown kind of load: {kind}"),
    };
    let runtime = runtime.enable_all().build()?;
    let Some(echo) = echo else { return runtime.block_on(serve(&args)) };
    let _echo = Party::start(echo, Stdio::null())?;
    runtime.block_on(call(&args))
}

async fn serve(args: &Args) -> Result<()> {
    let builder = busway::builder::address(args.address.as_str()).await;
    let connection = builder.name(NAME).serve_at(PATH, Echo).build().await?;
    Party::report()?;
    connection.closed().await;
    Ok(())
}

async fn call(args: &Args) -> Result<()> {
    let connection = busway::connect(args.address.as_str()).await?;
    let text: String = args.payload.iter().map(|byte| char::from(b'a' + byte % 26)).collect();
    let started = Instant::now();
    for number in 0..args.count {
        let sent = (number, text.as_str());
        let reply = connection.call_method(Some(NAME), PATH, Some(NAME), "Echo", &sent).await?;
        ensure!(reply.body().deserialize::<(u32, &str)>()? == sent, "echo {number} is damaged");
    }
    args.finish(started.elapsed());
    Ok(())
}
