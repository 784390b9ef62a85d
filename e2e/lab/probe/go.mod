module meshpath.invalid/probe

go 1.26.6
