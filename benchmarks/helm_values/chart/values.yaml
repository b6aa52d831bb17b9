image: example.com/service:1
replicas: 2
settings: {}
resources: {}
proxy:
  image: example.com/proxy:1
  sizing:
    requests: {cpu: 500m, memory: 512Mi}
