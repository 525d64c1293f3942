fn main() -> std::process::ExitCode {
    netvitals::cli::main()
}
