//! Profiles, traces and report pages for tremula.
