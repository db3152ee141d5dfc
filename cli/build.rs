//! Links the binary at a fixed address. Otherwise the loader patches 40,000 pointers at every start, which
//! is a third of what `sbatch` costs. Libraries, heap and stack are still placed at random.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-bins=-no-pie");
}
