// Renders each section of the page from status.json. Counters are summed over all workers.

const POLL_INTERVAL_MS = 1000;
const MAX_SWEEP_ROWS = 8;
const stateColors = { done: "good", ok: "good", loading: "accent", running: "accent", retrying: "bad", failed: "bad", interrupted: "warn" };

const collectFromWorkers = (status, field) => status.workers.flatMap((worker) => worker[field] ?? []);
const formatAge = (status, time) => `${formatDuration(Math.max(secondsBetween(time, status.now), 1))} ago`;

function renderHealth(text, color, problems) {
  updateElement("health", createBadge(text, color));
  updateElement("problems", problems.map((problem) => createElement("li", problem)));
  document.getElementById("problems").hidden = problems.length === 0;
  document.title = `Freshet: ${text}`;
}

function renderHeader(status, leader) {
  const problems = [...new Set([
    ...(status.problems ?? []), ...collectFromWorkers(status, "problems"),
    ...collectFromWorkers(status, "caches").map((cache) => cache.broken), leader?.audit?.problem,
  ])].filter(Boolean);
  const streams = collectFromWorkers(status, "streams");
  const lag = Math.max(...streams.map((stream) => stream.lag_seconds));
  const [text, color] =
    problems.length > 0 ? [formatCount(problems.length, "problem"), "bad"]
    : !leader ? ["No leader", "bad"]
    : streams.length === 0 ? ["Following no stream", "warn"]
    : lag > status.max_staleness_seconds ? [`${formatDuration(lag)} behind`, "bad"]
    : lag > 5 ? [`${formatDuration(lag)} behind`, "warn"]
    : ["Up to date", "good"];
  renderHealth(text, color, problems);
  updateElement("namespace", status.namespace);
  updateElement("leader", leader && ["led by ", createElement("code", leader.worker)]);
}

function renderCharts(status) {
  const rate = { unit: "a second", format: formatNumber };
  renderChart("lag", status, "lag_seconds", { title: "Lag", note: "by heartbeat", unit: "at most", format: formatDuration });
  renderChart("changes", status, "changes", { title: "Changes", note: `${formatNumber(sumBy(status.workers, (w) => w.changes))} applied`, ...rate });
  renderChart("keys", status, "keys", { title: "Keys", note: "evicted or refreshed", ...rate });
  renderChart("reads", status, "reads", { title: "Reads", note: "over HTTP", ...rate });
}

function renderCaches(status) {
  const reports = Map.groupBy(collectFromWorkers(status, "caches"), (cache) => cache.name);
  const rows = status.caches.map(({ name, key, on_change }) => {
    const cacheReports = reports.get(name) ?? [];
    const [hits, misses] = ["hits", "misses"].map((field) => sumBy(status.workers, (worker) => worker.reads?.[name]?.[field]));
    const ratio = hits / (hits + misses);
    return [
      [createElement("b", name), createElement("small", createElement("code", key))],
      cacheReports.some((cache) => cache.broken) ? createBadge("broken", "bad")
      : on_change ? createBadge(on_change, on_change === "evict" ? "accent" : "violet")
      : createBadge("waits for schedule", "plain"),
      ...["evictions", "refreshes", "swept"].map((field) => formatNumber(sumBy(cacheReports, (cache) => cache[field]))),
      Number.isNaN(ratio) ? createEmptyCell() : [formatPercent(ratio), createMeter(ratio, "good")],
    ];
  });
  updateElement("caches", createHeading("Caches", "hit rates are of reads over HTTP"),
    createTable(["Cache", "On change", ">Evictions", ">Refreshes", ">Swept", ">Hit rate"], rows));
}

function renderWriteBack(status) {
  const rows = [...Map.groupBy(collectFromWorkers(status, "write_back"), (log) => log.cache)].map(([name, logs]) => {
    const sumField = (field) => sumBy(logs, (log) => log[field]);
    return [
      createElement("b", name), formatNumber(sumField("backlog")),
      sumField("backlog") > 0 ? formatDuration(Math.max(...logs.map((log) => log.oldest_seconds))) : createEmptyCell(),
      formatNumber(sumField("writes")), formatNumber(sumField("statements")),
      sumField("dead_letters") > 0 ? createBadge(formatNumber(sumField("dead_letters")), "bad") : "0",
    ];
  });
  const deadLetters = (status.dead_letters ?? []).map((letter) =>
    [`#${letter.id}`, letter.cache, createElement("code", letter.key.join(", ")), createElement("small", letter.error)]);
  updateElement("writeback", rows.length > 0 && [
    createHeading("Write-back", deadLetters.length > 0 && createElement("code", "freshet writeback dead list")),
    createTable(["Cache", ">Backlog", ">Oldest", ">Flushed", ">Statements", ">Dead letters"], rows),
    createTable(["Dead letter", "Cache", "Row", "Why MySQL refused it"], deadLetters),
  ]);
}

function renderSweeps(status) {
  const latest = collectFromWorkers(status, "sweeps").sort((a, b) => !b.ended - !a.ended || secondsBetween(a.started, b.started)).slice(0, MAX_SWEEP_ROWS);
  const rows = latest.map((sweep) => [
    createElement("b", sweep.cache), createBadge(sweep.reason.replace("_", " "), "plain"),
    createElement("small", sweep.detail || (sweep.whole ? "every key" : "some keys")),
    formatNumber(sweep.keys), sweep.ended ? formatAge(status, sweep.ended) : createBadge("running"),
  ]);
  updateElement("sweeps", createHeading("Sweeps", "when a change does not name its keys"),
    createTable(["Cache", "Reason", "Detail", ">Keys", ">Ended"], rows) || createElement("p.quiet", "None so far."));
}

function renderWorkers(status) {
  const workers = status.workers.toSorted((a, b) => b.leader - a.leader || a.worker.localeCompare(b.worker)).map((worker) => [
    [createElement("code", worker.worker), createElement("small", `version ${worker.version}`, worker.worker === status.worker && " · serves this page")],
    worker.leader ? createBadge("leader", "good") : createBadge("standby", "plain"), formatDuration(secondsBetween(worker.started, worker.reported)),
  ]);
  const streams = collectFromWorkers(status, "streams").map((stream) =>
    [stream.name, createElement("code", stream.position), formatDuration(stream.lag_seconds)]);
  updateElement("workers", createHeading("Workers"), createTable(["Worker", "Role", ">Up"], workers), createTable(["Stream", "Position", ">Lag"], streams));
}

function renderAudit(status, leader) {
  const audit = leader?.audit;
  if (!audit) return updateElement("audit", leader && [createHeading("Audit"), createElement("p.quiet", "Off, since audit.rate is 0.")]);
  const [checked, stale, repaired] = ["checked", "stale", "repaired"].map((field) => sumBy(audit.caches, (cache) => cache[field]));
  const skipped = audit.caches.filter((cache) => cache.not_comparable);
  const incidents = (audit.recent ?? []).map((incident) => [
    [createElement("code", incident.key), createElement("small", incident.problem, incident.fields && `: ${incident.fields.map((f) => f.field).join(", ")}`)],
    formatAge(status, incident.at),
  ]);
  updateElement("audit", createHeading("Audit", "a running sample, compared with MySQL"),
    checked > 0 ? [
      createFigure(formatPercent(1 - stale / checked), `fresh, of ${formatCount(checked, "key")}`),
      createMeter(1 - stale / checked, stale > 0 ? "warn" : "good"),
      createElement("p", createElement("small", `${formatNumber(stale)} stale, ${formatNumber(repaired)} repaired`)),
    ] : createElement("p.quiet", "No key has been compared yet."),
    skipped.length > 0 && createElement("small", `${formatCount(skipped.length, "cache")} cannot be compared; "freshet audit" says why`),
    createTable(["Stale key", ">Found"], incidents));
}

function renderRedis({ redis }) {
  const ratio = redis && redis.used_bytes / redis.limit_bytes;
  updateElement("redis", redis && [
    createHeading("Redis memory", redis.policy),
    createFigure(formatBytes(redis.used_bytes), redis.limit_bytes > 0 ? `of ${formatBytes(redis.limit_bytes)}` : "with no limit"),
    redis.limit_bytes > 0 && createMeter(ratio, ratio > 0.9 ? "warn" : "accent"),
    createElement("p", createElement("small", `${formatCount(redis.keys, "key")}, and ${formatNumber(redis.evicted_keys)} evicted at the memory limit`)),
  ]);
}

function renderJobs(status) {
  const createRow = (job, state, description) => [
    [createElement("b", job.cache), createElement("small", description), job.problem && createElement("small", job.problem)],
    createBadge(state, stateColors[state] ?? "plain"),
  ];
  const rows = [
    ...collectFromWorkers(status, "warmups").map((job) => createRow(job, job.state,
      `warm-up: ${formatCount(job.loaded + job.kept, "key")}${job.state !== "done" && job.estimate ? ` of about ${formatNumber(job.estimate)}` : ""}`)),
    ...collectFromWorkers(status, "schedules").map((job) => createRow(job, job.result || "waiting", [
      job.schedule, job.last_run && `: ${formatCount(job.keys, "key")}, ${formatAge(status, job.last_run)}`,
      job.next_run && `; next in ${formatDuration(secondsBetween(status.now, job.next_run))}`,
    ])),
    ...collectFromWorkers(status, "bloom_filters").map((job) => createRow(job, job.state,
      `Bloom filter: ${formatCount(job.keys, "key")}, room for ${formatNumber(job.capacity)}`)),
  ];
  updateElement("jobs", rows.length > 0 && [createHeading("Jobs"), createTable(["Cache", ">State"], rows)]);
}

async function pollStatus() {
  try {
    // fetch rejects a URL with credentials, and the page's own URL may contain them.
    const response = await fetch(new URL("status.json", location.origin + location.pathname), { signal: AbortSignal.timeout(10000) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const status = await response.json();
    const leader = status.workers.find((worker) => worker.leader);
    const renderers = [renderHeader, renderCharts, renderCaches, renderWriteBack, renderSweeps, renderWorkers, renderAudit, renderRedis, renderJobs];
    for (const render of renderers) render(status, leader);
    document.body.classList.remove("offline");
  } catch (error) {
    document.body.classList.add("offline");
    renderHealth("No answer", "bad", [`This worker gave no status (${error.message}), so any figures below are old.`]);
  }
  setTimeout(pollStatus, POLL_INTERVAL_MS);
}

pollStatus();
