fn main() -> std::process::ExitCode {
    ringmill::cli::main()
}
