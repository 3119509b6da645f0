"""report.html: one offline page for a scan, or for an exam. It shows no identity of the patient, and no path."""
