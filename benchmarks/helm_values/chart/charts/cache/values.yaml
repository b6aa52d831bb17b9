image: example.com/cache:1
resources: {}
