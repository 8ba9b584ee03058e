//! Plan and compile tensor graphs ahead of time, for CPUs and tiled-chip models.
