name: auto
processes: null
