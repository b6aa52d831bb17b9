"""Usage as it is now, from metrics.k8s.io or the kubelets.

    async with Client(access) as client, Sampler(client) as sampler:
        async for _ in ticks(10 * SECOND, stop):
            round = await sampler.summaries(await sampler.kubelets())

For two rates, run two such loops side by side: they share the Sampler's bound on requests.
"""
