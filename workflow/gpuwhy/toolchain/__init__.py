"""Find, install and fingerprint NVIDIA's tools; run one child process safely."""
