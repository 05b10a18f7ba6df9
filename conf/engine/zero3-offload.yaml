name: zero3-offload
processes: null
