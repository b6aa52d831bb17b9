// Saves the patches of several workloads as one file, in the format of `-o patch`.

const hasPatch = (workload) => workload.patch !== null;

async function patchFile(workloads, { cluster: clusters, severalClusters }) {
  const texts = JSON.parse(await unpack("downloads")); // each workload's documents, then its comments
  const byCluster = Map.groupBy(workloads.filter(hasPatch), (workload) => workload.cluster);
  let text = byCluster.size > 1 ? severalClusters : "";
  let afterDocument = false;
  for (const [name, own] of byCluster) {
    const [documents, comments] = [0, 1].map((part) => own.map((each) => texts[each.patch][part]).filter(Boolean));
    if (afterDocument && documents.length) text += "---\n";
    afterDocument ||= documents.length > 0;
    const { heading } = clusters.find((cluster) => cluster.name === name);
    text += [heading, documents.join("---\n"), ...comments].filter(Boolean).join("\n");
  }
  return text;
}

function saveFile(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
