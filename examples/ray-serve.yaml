# serve run examples/ray-serve.yaml
http_options:
  host: 127.0.0.1  # Ray's default in a config file is every interface.
  port: 8000
  request_timeout_s: 120
applications:
  - name: rag-filters
    import_path: rag_filters.serving.ray:build
    args:
      model: small
      max_queue: 128
    deployments:
      - name: filter
        num_replicas: 2
        ray_actor_options:
          num_cpus: 1
          num_gpus: 0  # 0.5 puts two replicas on one GPU.
