module idemtoken

go 1.19
