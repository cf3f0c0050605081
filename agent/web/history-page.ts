import { html } from 'hono/html';
import { STATUSES } from '../history/job.js';
import { type HistoryQuery, searchHistory } from '../history/search.js';
import { summarizeJob } from '../history/summary.js';
import type { Config } from '../model/config.js';
import type { HistorySettings } from '../model/history-settings.js';
import { historyQueryOf, jobFacts } from '../reports/history.js';
import { messageOf } from '../text/errors.js';
import { printable } from '../text/printable.js';
import type { Query } from './app.js';
import { address, badge, type Content, facts, layout, type Markup, Refusal, table, time } from './markup.js';

const MAX_JOBS = 200;
const FIELDS = {
  user: 'User',
  name: 'Name (* matches)',
  job: 'Job id',
  queue: 'Queue',
  since: 'Since',
  until: 'Until',
};

export async function historyPage(config: Config, query: Query): Promise<Markup> {
  const settings = settingsOf(config);
  const rows: Content[][] = [];
  let problem: string | undefined;
  let search: HistoryQuery | undefined;
  try {
    const filled = Object.entries(query).flatMap(([name, value]) => (value?.trim() ? [[name, value.trim()]] : []));
    search = { ...historyQueryOf(Object.fromEntries(filled) as Query, Date.now(), ''), limit: MAX_JOBS };
  } catch (error) {
    problem = messageOf(error);
  }
  for await (const { job, tracker, user, name, status, queue, finishTime } of search
    ? searchHistory(settings, search)
    : []) {
    const level = status === 'SUCCEEDED' ? 'ok' : status === 'UNKNOWN' ? 'warning' : 'critical';
    rows.push([
      time(finishTime),
      html`<a href="${address('/job', { id: job, tracker })}">${printable(job)}</a>`,
      user,
      badge(status, level),
      queue,
      name,
    ]);
  }
  const input = ([name, label]: [string, string]): Markup =>
    html`<label>${label} <input name="${name}" value="${query[name]}" size="14" type="${name === 'since' || name === 'until' ? 'date' : 'text'}"></label>`;
  return layout(
    'Job history',
    html`<section><h1>Job history</h1>
<form action="/history" role="search">${Object.entries(FIELDS).map(input)}
<label>Status <select name="status"><option value="">any</option>${STATUSES.map((one) => html`<option ${one === query.status ? 'selected' : ''}>${one}</option>`)}</select></label>
<button>Search</button></form>
${problem && html`<p class="reason" role="alert">${printable(problem)}</p>`}
${rows.length > 0 ? table('Jobs', ['Finished', 'Job', 'User', 'Status', 'Queue', 'Name'], rows) : html`<p class="muted">No archived job matches.</p>`}
${rows.length === MAX_JOBS ? html`<p class="muted">These are the newest ${MAX_JOBS}. Narrow the search to see older ones.</p>` : undefined}
</section>`,
  );
}

export async function jobPage(config: Config, { id = '', tracker }: Query): Promise<Markup> {
  const summary = await summarizeJob(settingsOf(config), id, tracker);
  if (!summary) {
    throw new Refusal(404, 'That job is not in the archive.');
  }
  return layout(summary.job, html`<section><h1>${printable(summary.job)}</h1>${facts(jobFacts(summary))}</section>`);
}

function settingsOf({ history }: Config): HistorySettings {
  if (!history) {
    throw new Refusal(404, 'This node keeps no job history. Set "history" in its configuration to begin.');
  }
  return history;
}
