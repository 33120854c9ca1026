//! Peers on `tcp:` listeners, across a link between two network namespaces. An accelerated bus frames their messages
//! in the kernel, which its counters must show. Every other bus must give the same answers.

mod loading;
mod rig;
mod streams;
mod verdicts;

use busway_tests::*;

use self::rig::Rig;

/// A test's name, its targets, and what it does.
type Story = (&'static str, &'static [Target], fn(&Rig));

macro_rules! stories {
    ($($targets:expr => [$($story:ident),+ $(,)?]),+ $(,)?) => {
        &[$($((stringify!($story), $targets, $story)),+),+]
    };
}
use stories;

pub fn register(suite: &mut Suite) {
    let all = || [streams::STORIES, verdicts::STORIES, loading::STORIES].into_iter().flatten();
    let name = |name| format!("{}::{name}", module_path!());
    // An emulated machine takes long to load the programs.
    if scaled(false, true) {
        return suite.add(Target::INLINE, &name("one_bus_passes_every_test"), move |target: Target| {
            let rig = Rig::start(target);
            for (name, _, story) in all() {
                eprintln!("{name}");
                story(&rig);
                rig.reset();
            }
        });
    }
    for &(story_name, targets, story) in all() {
        suite.add(targets, &name(story_name), move |target: Target| story(&Rig::start(target)));
    }
    streams::register(suite);
    loading::register(suite);
}
