fn main() -> std::process::ExitCode {
    busway_daemon::main()
}
