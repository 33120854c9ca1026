#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (busway_fuzz::capture::TARGET.check)(input);
});
