import { html } from 'hono/html';
import { ask } from '../inventory/workers.js';
import { pathOf } from '../model/task.js';
import { type Explanation, explainGone, explainTask, factsOf } from '../reports/explain.js';
import { listLogsJob } from '../reports/log-jobs.js';
import { type LogEntry, usualLog } from '../reports/logs.js';
import { processUsage } from '../reports/process-usage.js';
import { storyCalled } from '../reports/story.js';
import { type Match, matches, type Survey, sourceOf } from '../reports/survey.js';
import { printable } from '../text/printable.js';
import type { Query } from './app.js';
import { address, eventTable, facts, fingerprint, layout, type Markup, Refusal, table } from './markup.js';

const MAX_TABS = 100;

export function requestedTask(survey: Survey, { id = '', at }: Query): Match | undefined {
  const found = id.startsWith('/')
    ? []
    : matches(survey, id).filter(({ task }) => !at || fingerprint(pathOf(task.id)) === at);
  if (found.length > 1) {
    throw new Refusal(400, 'Several tasks have that name. Choose one from the list of tasks.');
  }
  return found[0];
}

export async function taskPage(survey: Survey, query: Query): Promise<Markup> {
  const match = requestedTask(survey, query);
  const explanation = query.id && !query.id.startsWith('/') ? await explain(survey, query.id, match) : undefined;
  if (!explanation) {
    throw new Refusal(404, 'There is no such task, on disk or in the journal.');
  }
  const usage = match && (await processUsage(survey.agent.workers, [match.task])).get(pathOf(match.task.id));
  const lane = { devices: survey.agent.roots.lanesOf(match?.task.id.root ?? '') };
  const logs =
    match && match.task.state !== 'unknown'
      ? await ask(survey.agent.workers, listLogsJob, sourceOf(survey, match), lane)
      : undefined;
  const settings = explanation.settings.map(({ name, value, source }) => [name, value, source]);
  return layout(
    explanation.task,
    html`<section id="summary" data-live>
<h1>${printable(match && match.task.attempts > 1 ? match.attempt : explanation.task)}</h1>
<p class="sentence">${printable(explanation.summary)}.</p>
${explanation.refusals.map((refusal) => html`<p class="reason">${printable(refusal)}</p>`)}
</section>
${match && logs ? viewer(match, logs, query) : undefined}
<div id="details" class="cards" data-live>
<section><h2>The task</h2>${facts(factsOf({ ...explanation, ...usage }))}</section>
<section><h2>Settings</h2>${table('Settings', ['Setting', 'Value', 'From'], settings)}</section>
</div>
<section id="events" data-live><h2>What was done to it</h2>${eventTable(explanation.events)}</section>`,
  );
}

async function explain(survey: Survey, id: string, match: Match | undefined): Promise<Explanation | undefined> {
  return match
    ? explainTask(survey, match.task)
    : explainGone(survey.config, await storyCalled(survey.config.stateDir, id));
}

function viewer(match: Match, logs: LogEntry[], { id, at, log: asked }: Query): Markup {
  const names = logs.map(({ name }) => printable(name));
  const log = asked ?? usualLog(logs);
  if (log === undefined) {
    return html`<section><h2>Logs</h2><p class="muted">It has none.</p></section>`;
  }
  const tab = (label: string, isCurrent: boolean, query: Query): Markup =>
    html`<a href="${address('/task', query)}" aria-current="${String(isCurrent)}">${label}</a>`;
  const attempts =
    match.task.attempts > 1 ? [match.task.id.name, ...(match.task.id.members ?? [])].sort().slice(0, MAX_TABS) : [];
  return html`<section><h2>Logs</h2>
${attempts.length > 0 ? html`<nav class="tabs" aria-label="Attempts">${attempts.map((name) => tab(name, name === match.attempt, { id: name, at, log }))}</nav>` : undefined}
<nav class="tabs" aria-label="Logs">${names.slice(0, MAX_TABS).map((name) => tab(name, name === log, { id, at, log: name }))}</nav>
<div class="controls">
<button id="start">Start</button><button id="earlier">Earlier</button><button id="later">Later</button>
<label><input id="follow" type="checkbox" checked> Follow the end</label><span id="position" class="muted"></span>
</div>
<pre id="log" tabindex="0" role="region" aria-label="${log}" data-source="${address('/log', { id, at, log })}"></pre>
</section>`;
}
