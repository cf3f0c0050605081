import { ask } from '../inventory/workers.js';
import { logWindowJob } from '../reports/log-jobs.js';
import type { LogWindow } from '../reports/log-window.js';
import { type Survey, sourceOf } from '../reports/survey.js';
import type { Query } from './app.js';
import { Refusal } from './markup.js';
import { requestedTask } from './task-page.js';

export async function logWindow(survey: Survey, query: Query): Promise<LogWindow> {
  const match = requestedTask(survey, query);
  if (!match) {
    throw new Refusal(404, 'The task is gone.');
  }
  const { workers, roots } = survey.agent;
  const request = { source: sourceOf(survey, match), name: query.log ?? 'stdout', from: query.from, to: query.to };
  const window = await ask(workers, logWindowJob, request, { devices: roots.lanesOf(match.task.id.root) });
  if (typeof window !== 'object') {
    throw new Refusal(window ? 404 : 503, window ?? 'Its disk does not answer.');
  }
  return window;
}
