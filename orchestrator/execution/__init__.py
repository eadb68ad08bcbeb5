"""Running trials on Ray Tune and Ray Train. It knows no trainer by name."""
