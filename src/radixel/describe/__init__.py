"""Post-fit analysis: markers, cross-tabulations, stability estimates and warnings."""
