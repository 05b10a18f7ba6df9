name: zero3
processes: null
