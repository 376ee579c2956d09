//! Generates the service's code. protox reads the proto file, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["shop.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().generate_default_stubs(true).compile_fds(files)?)
}
