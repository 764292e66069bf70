"""The work behind `fpa fit` and `fpa demo`. It imports the library, so they import it late."""
