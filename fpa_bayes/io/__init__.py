"""Reading and writing: tables, netCDF, other tools' layouts, run folders and fits."""
