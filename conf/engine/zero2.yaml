name: zero2
processes: null
