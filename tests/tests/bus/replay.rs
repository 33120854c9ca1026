pub fn register(_: &mut busway_tests::Suite) {}
