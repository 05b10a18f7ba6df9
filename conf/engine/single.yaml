name: single
processes: null
