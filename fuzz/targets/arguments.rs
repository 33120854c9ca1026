#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (busway_fuzz::arguments::TARGET.check)(input);
});
