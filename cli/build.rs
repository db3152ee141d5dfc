//! Makes the binary quick to start, which is most of what `sbatch` costs.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Otherwise the loader patches 40,000 pointers at every start. Libraries, heap and stack are still
    // placed at random.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // The unwinder from the C compiler's own archive leaves one library fewer to load.
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|env| env == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
}
