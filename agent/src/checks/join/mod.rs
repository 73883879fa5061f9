//! Checks for what would make `kubeadm init` or `kubeadm join` itself fail.

checks! {
    ports_free,
    leftovers,
    token,
    ca,
}
