/** Who may see the pages. */
import type { Context } from 'hono';
import { deleteCookie, getCookie, setCookie } from 'hono/cookie';
import { html } from 'hono/html';
import { layout } from './markup.js';
import type { Token } from './token.js';

const COOKIE = { httpOnly: true, sameSite: 'Lax', path: '/' } as const;
const REMEMBER_S = 900;
const MAX_REMEMBERED_LENGTH = 2000;

/** Undefined for a request that may go on. A token in the address is traded for a cookie, to keep it out of the history. */
export function admit(c: Context, token: Token): Response | Promise<Response> | undefined {
  const url = new URL(c.req.url);
  // Cookies ignore the port, and an operator may have tunnels to several nodes.
  const tokenCookie = `tasklogs-${url.port}`;
  const wantedCookie = `tasklogs-wanted-${url.port}`;
  const hasToken = token.matches(c.req.query('token'));
  url.searchParams.delete('token');
  const here = url.pathname + url.search;
  if (hasToken) {
    setCookie(c, tokenCookie, token.text, COOKIE);
    const wanted = deleteCookie(c, wantedCookie, COOKIE);
    return c.redirect(onThisSite(here === '/' ? (wanted ?? here) : here), 303);
  }
  const bearer = c.req.header('authorization')?.replace(/^Bearer /i, '');
  if (token.matches(getCookie(c, tokenCookie)) || token.matches(bearer)) {
    return undefined;
  }
  c.header('www-authenticate', 'Bearer');
  if (!c.req.header('accept')?.includes('text/html')) {
    return c.text(
      'This page needs its token. Run "tasklogs ui" on the node, and open the address that it prints.\n',
      401,
    );
  }
  if (here.length <= MAX_REMEMBERED_LENGTH) {
    setCookie(c, wantedCookie, here, { ...COOKIE, maxAge: REMEMBER_S });
  }
  const page = html`<section id="sign-in" data-live><h1>Sign in to see this page</h1>
<p>Run <code>sudo tasklogs ui</code> on the node, and open the address that it prints in this browser. You will be brought back here.</p>
<p class="muted">The address changes each time that the daemon starts.</p></section>`;
  return c.html(layout('Sign in', page), 401);
}

/** Any server on the same host can set our cookies. */
function onThisSite(target: string): string {
  const base = 'http://localhost';
  const { pathname, search } = new URL(URL.canParse(target, base) ? target : '/', base);
  return `/${pathname.replace(/^[/\\]+/, '')}${search}`;
}
