//! Checks for what would make `kubeadm init` or `kubeadm join` itself fail.

// Declares one module for each check, in the order of the report.
checks! {
    ports_free,
    leftovers,
    token,
    ca,
}
