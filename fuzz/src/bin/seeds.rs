//! `fuzz-seeds DIRECTORY` writes each target's seeds to a subdirectory of its name, and prints the names.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let corpora = PathBuf::from(env::args_os().nth(1).ok_or_else(|| io::Error::other("name a directory"))?);
    for target in busway_fuzz::TARGETS {
        let corpus = corpora.join(target.name);
        fs::create_dir_all(&corpus)?;
        for (number, seed) in (target.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed)?;
        }
        println!("{}", target.name);
    }
    Ok(())
}
