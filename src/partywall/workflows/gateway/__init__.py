"""What runs around the gateway's layer: its workers, reloading, the repeated proof, and calibration."""
