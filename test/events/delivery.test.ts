import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../agent/config/load.js';
import { parseEnvironment } from '../../agent/events/hooks/environment.js';
import { proxyFor } from '../../agent/events/hooks/proxy.js';
import { receiver } from '../support/receiver.js';
import { sandbox, until } from '../support/sandbox.js';
import { kill, outletsOf } from './outlets.js';

async function listen(server: http.Server): Promise<number> {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return (server.address() as net.AddressInfo).port;
}

async function proxy(onConnect: (socket: net.Socket) => unknown) {
  const targets = [];
  const server = http.createServer().on('connect', (request, socket: net.Socket) => {
    targets.push(request.url);
    onTestFinished(() => void socket.destroy());
    onConnect(socket.on('error', () => undefined));
  });
  return { targets, port: await listen(server) };
}

test('an https webhook goes through the HTTPS_PROXY of the environment file', async () => {
  const box = sandbox({ hooks: [{ webhook: 'https://slack.test/hook', format: 'slack' }] });
  const certificate = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert';
  execFileSync('openssl', [...certificate.split(' '), '-subj', '/CN=slack.test'], { cwd: box.dir, stdio: 'ignore' });
  const tls = { key: box.read('../key'), cert: box.read('../cert') };
  const slackPort = await listen(https.createServer(tls, (_, response) => response.end('ok')));
  const { targets, port } = await proxy((socket) => {
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(net.connect(slackPort, '127.0.0.1').on('error', () => undefined)).pipe(socket);
  });
  box.write('..', { environment: `https_proxy=127.0.0.1:${port}\n` });
  const doctor = box.launch(['doctor', '--test-hooks'], { env: { NODE_EXTRA_CA_CERTS: `${box.dir}/cert` } });
  await doctor.exit;
  expect(doctor.stdout).toContain('the test event was delivered');
  expect(targets).toEqual(['slack.test:443']);
});

test('an http webhook is given to its proxy whole, with no tunnel', async () => {
  const { url, requests } = await receiver();
  const box = sandbox({ hooks: [{ webhook: 'http://alerts.test:9093/api' }] });
  box.write('..', { environment: `http_proxy=${url}\n` });
  outletsOf(box).outlets.send(kill());
  await until(() => requests.length === 1);
  expect(requests[0].url).toBe('http://alerts.test:9093/api');
});

test.for([
  ['refuses', (socket) => socket.end('HTTP/1.1 407 No\r\n\r\n'), '20s', 'the proxy answered 407'],
  ['is silent', () => undefined, '1s', 'no answer within 1s'],
] as const)('a proxy that %s is a failure that says so', async ([, onConnect, timeout, reason]) => {
  const { port } = await proxy(onConnect);
  const box = sandbox({ hooks: [{ webhook: 'https://slack.test/hook', timeout }] });
  box.write('..', { environment: `https_proxy=http://127.0.0.1:${port}\n` });
  const { outlets, failures } = outletsOf(box);
  outlets.send(kill());
  expect(await until(() => failures[0])).toMatchObject({ reason, dropped: false });
});

test.for([
  ['https://a.corp.test', 'corp.test', false],
  ['https://a.corp.test', 'x, .CORP.test', false],
  ['https://a.corp.test', '*.corp.test', false],
  ['https://a.corp.test', 'corp.test:443', false],
  ['https://a.corp.test', '*', false],
  ['https://10.1.2.3', '10.0.0.0/8', false],
  ['https://[fd00::1]', 'fd00::/8', false],
  ['https://localhost', '', false],
  ['https://[::1]:1', '', false],
  ['http://a.corp.test', '', false],
  ['https://notcorp.test', 'corp.test', true],
  ['https://a.corp.test', 'corp.test:8443,', true],
  ['https://11.1.2.3', '10.0.0.0/8,11.0.0.0/99', true],
] as const)('%s with HTTPS_PROXY, and NO_PROXY of "%s", uses the proxy: %s', ([url, NO_PROXY, isUsed]) => {
  expect(proxyFor(new URL(url), { HTTPS_PROXY: 'p:3128', NO_PROXY })).toBe(isUsed ? 'http://p:3128' : undefined);
});

test('Slack gets at most a message a second', async () => {
  const { url, requests } = await receiver();
  const { outlets } = outletsOf(sandbox({ hooks: [{ webhook: url, format: 'slack' }] }));
  outlets.send(kill());
  outlets.send(kill());
  await until(() => requests.length === 2);
  expect(requests[1].atMs - requests[0].atMs).toBeGreaterThanOrEqual(1000);
});

test('a reload sees a changed secret, unless others can change its file', async () => {
  const { url, requests } = await receiver();
  const box = sandbox({ hooks: [{ webhook: { env: 'HOOK_URL' } }] });
  const { outlets } = outletsOf(box);
  for (const [position, mode] of [0o600, 0o600, 0o666].entries()) {
    box.write('..', { environment: `HOOK_URL=${url}/${position}\n` });
    fs.chmodSync(box.path('../environment'), mode);
    outlets.configure(loadConfig(box.file));
    outlets.send(kill());
    await until(() => requests.length > position);
  }
  expect(requests.map((request) => request.url)).toEqual(['/0', '/1', '/1']);
});

test('the environment file is read as systemd reads it', () => {
  const text = [
    '# A=commented',
    '; A=commented',
    ' BARE = Bearer a#b=c  \r',
    'DOUBLE="a \\"b\\" \\n $c"',
    "SINGLE='a\\b",
    "INSIDE=c'",
    'LONG=a\\',
    'b',
    'export EXPORTED=1',
    'EMPTY=',
  ].join('\n');
  expect(parseEnvironment(text)).toEqual({
    BARE: 'Bearer a#b=c',
    DOUBLE: 'a "b" \\n $c',
    SINGLE: 'a\\b\nINSIDE=c',
    LONG: 'ab',
    EXPORTED: '1',
    EMPTY: '',
  });
});

test('an alert that 0.1.0 left waiting is delivered, and its file goes', async () => {
  const { url, requests } = await receiver();
  const box = sandbox({ hooks: [{ webhook: { env: 'HOOK_URL' } }] });
  const spool = '../.tasklogs/alerts-30431125a35d-0.json';
  const saved = [
    {
      time: '2026-12-31T11:08:40.206Z',
      type: 'logs.retired',
      node: 'w17',
      setting: 'retainFor',
      reason: 'it finished 3d ago, and retainFor is 1d',
      task: 'old',
      user: 'root',
      path: '/var/log/tasks/old',
      freedBytes: 8192,
      finishedAt: '2026-12-28T11:08:39.828Z',
      id: 'd16d8b0b-a35e-412b-9199-72e8751ef799',
    },
  ];
  box.write('..', { environment: `HOOK_URL=${url}\n`, [spool.slice(3)]: JSON.stringify(saved) });
  await outletsOf(box).outlets.close(20_000);
  expect(requests.map(({ body }) => body)).toEqual(saved);
  await until(() => !box.exists(spool));
});
