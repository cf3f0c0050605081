/** The routes, all of them read-only. */
import fs from 'node:fs';
import { type Context, Hono } from 'hono';
import { getCookie, setCookie } from 'hono/cookie';
import type { Survey } from '../reports/survey.js';
import { messageOf } from '../text/errors.js';
import { historyPage, jobPage } from './history-page.js';
import { logWindow } from './log-window.js';
import { type Markup, messagePage, Refusal } from './markup.js';
import { overviewPage } from './overview-page.js';
import { taskPage } from './task-page.js';
import type { Timeline } from './timeline.js';
import type { Token } from './token.js';

export type Query = Record<string, string | undefined>;

export interface Sources {
  token: Token;
  timeline: Timeline;
  isLive(): boolean;
  isReady(): boolean;
  /** Undefined until the first pass has ended. */
  survey(): (Survey & { passedAtMs: number }) | undefined;
  metrics(): Promise<string>;
}

const MAX_AT_ONCE = 8;
const HEADERS = {
  'content-security-policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
  'x-content-type-options': 'nosniff',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'no-referrer',
  'cache-control': 'no-store',
};
const ASSETS = { 'site.css': 'text/css', 'site.js': 'text/javascript', 'icon.svg': 'image/svg+xml' };

export function createApp(sources: Sources): Hono {
  const app = new Hono();
  let inProgress = 0;
  const surveyed = (): NonNullable<ReturnType<Sources['survey']>> => {
    const survey = sources.survey();
    if (!survey) {
      throw new Refusal(503, 'The agent is making its first pass. This page will refresh by itself.');
    }
    return survey;
  };
  const page = (path: string, render: (query: Query) => Promise<Markup>): unknown =>
    app.get(path, async (c) => c.html(await render(c.req.query())));

  app.use(async (c, next) => {
    for (const [name, value] of Object.entries(HEADERS)) {
      c.header(name, value);
    }
    await next();
  });
  app.get('/livez', (c) => (sources.isLive() ? c.text('ok\n') : c.text('the guard or the passes are stuck\n', 503)));
  app.get('/readyz', (c) => (sources.isLive() && sources.isReady() ? c.text('ok\n') : c.text('not ready\n', 503)));
  app.get('/metrics', async (c) =>
    c.body(await sources.metrics(), 200, { 'content-type': 'text/plain; version=0.0.4; charset=utf-8' }),
  );

  app.use(async (c, next) => {
    const refusal = admit(c, sources.token);
    if (refusal) {
      return refusal;
    }
    if (inProgress >= MAX_AT_ONCE) {
      return c.text('Too many requests at once.\n', 429);
    }
    inProgress++;
    return next().finally(() => inProgress--);
  });
  for (const [name, type] of Object.entries(ASSETS)) {
    const text = fs.readFileSync(new URL(`./assets/${name}`, import.meta.url), 'utf8');
    app.get(`/${name}`, (c) => c.body(text, 200, { 'content-type': `${type}; charset=utf-8` }));
  }
  page('/', (query) => overviewPage(surveyed(), sources.timeline, query));
  page('/task', (query) => taskPage(surveyed(), query));
  page('/history', (query) => historyPage(surveyed().config, query));
  page('/job', (query) => jobPage(surveyed().config, query));
  app.get('/log', async (c) => c.json(await logWindow(surveyed(), c.req.query())));

  app.notFound((c) => c.html(messagePage('There is no such page.'), 404));
  app.onError((error, c) => {
    const status = error instanceof Refusal ? error.status : 500;
    return c.req.path === '/log'
      ? c.json({ error: messageOf(error) }, status)
      : c.html(messagePage(messageOf(error)), status);
  });
  return app;
}

/** Trades a token in the address for a cookie, so that it stays out of the browser's history. */
function admit(c: Context, token: Token): Response | undefined {
  const url = new URL(c.req.url);
  // Cookies ignore the port, and an operator may have tunnels to several nodes.
  const cookie = `tasklogs-${url.port}`;
  if (token.matches(c.req.query('token'))) {
    setCookie(c, cookie, token.text, { httpOnly: true, sameSite: 'Lax', path: '/' });
    url.searchParams.delete('token');
    return c.redirect(url.pathname.replace(/^\/+/, '/') + url.search, 303);
  }
  if (token.matches(getCookie(c, cookie)) || token.matches(c.req.header('authorization')?.replace(/^Bearer /i, ''))) {
    return undefined;
  }
  return c.text(
    'This page needs its token. Run "tasklogs ui" on the node, and open the address that it prints.\n',
    401,
    { 'www-authenticate': 'Bearer' },
  );
}
