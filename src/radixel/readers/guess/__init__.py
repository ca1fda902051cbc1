"""Every guess at what a file means. Each needs clear evidence, leaves a note, and can be undone."""
