#[global_allocator]
static ALLOCATOR: ringmill::CountingAllocator = ringmill::CountingAllocator;

fn main() -> std::process::ExitCode {
    ringmill::cli::main()
}
