"""What the energies of events show: spectra, pedestals and photopeaks."""
