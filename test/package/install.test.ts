/** The package as an operator gets it, installed outside the checkout. */
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { ALICE, giveTo } from '../support/other-user.js';
import { DAY, IS_ROOT, isAlive, MiB, NEEDS_ROOT, type Sandbox, sandbox, until } from '../support/sandbox.js';

const PROJECT = path.resolve(import.meta.dirname, '../..');
/** Without npm's own variables, which would point an install back at the checkout. */
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^npm_(?!config_registry)/.test(name)));
const run = (cwd: string, program: string, ...args: string[]) =>
  execFileSync(program, args, { cwd, env, encoding: 'utf8', stdio: 'pipe' }).trim();
const pack = (box: Sandbox, from: string) =>
  path.join(box.dir, run(box.dir, 'npm', 'pack', '--silent', from).split('\n').at(-1));
const bootstrap = (box: Sandbox, args: string[], more = {}) =>
  spawnSync(`${PROJECT}/scripts/bootstrap-node.sh`, ['--root', `${box.dir}/node`, ...args], {
    cwd: box.dir,
    env: { ...env, ...more },
    encoding: 'utf8',
  });

function expectSweeps(box: Sandbox, command: string): void {
  box.write('old', { stdout: 'x' }, 2 * DAY);
  expect([run(box.dir, command, 'sweep', '--config', box.file), box.list()]).toEqual([
    expect.stringContaining('retired 1'),
    [],
  ]);
}

test.for([
  ['npm pack', (box: Sandbox) => [pack(box, PROJECT)]],
  ['a git URL', () => ['--install-links', `git+file://${PROJECT}`]],
] as const)('installed from %s, it sweeps', ([, source]) => {
  const box = sandbox();
  run(box.dir, 'npm', 'install', '--global', '--prefix', `${box.dir}/prefix`, ...source(box));
  expectSweeps(box, `${box.dir}/prefix/bin/tasklogs`);
});

test('bootstrap installs offline, is safe to run twice, keeps the configuration, and uninstalls', () => {
  const box = sandbox();
  const tarball = ['--tarball', run(PROJECT, 'node', 'scripts/pack-offline.mjs', box.dir)];
  const offline = { npm_config_offline: 'true', npm_config_cache: `${box.dir}/empty-cache` };
  const config = `${box.dir}/node/etc/tasklogs/agent.config.json`;
  expect(bootstrap(box, tarball)).toMatchObject({ status: 2, stderr: expect.stringContaining('no configuration yet') });
  expect([bootstrap(box, ['--dry-run', ...tarball, '--', box.root]).status, box.exists('../node')]).toEqual([0, false]);
  expect(bootstrap(box, [...tarball, '--rehearse', '--', box.root], offline)).toMatchObject({
    status: 0,
    stdout: expect.stringContaining('0 errors'),
  });
  expect(box.read('../node/etc/tasklogs/environment')).toBe('TASKLOGS_OPTIONS=--dry-run\n');

  fs.appendFileSync(config, '// edited\n');
  box.write('..', { 'bad.json': '{"roots": 1}' });
  expect(bootstrap(box, [...tarball, '--config', 'bad.json'], offline).status).toBe(1);
  expect(bootstrap(box, [...tarball, '--enforce', '--', box.root], offline).status).toBe(0);
  expect([box.read(config), box.read('../node/etc/tasklogs/environment')]).toEqual([
    expect.stringContaining('// edited'),
    'TASKLOGS_OPTIONS=\n',
  ]);
  expect([
    box.list('../node/opt'),
    box.exists('../node/etc/systemd/system/multi-user.target.wants/tasklogs.service'),
  ]).toEqual([['tasklogs'], true]);
  expectSweeps(box, `${box.dir}/node/usr/local/bin/tasklogs`);

  for (const time of [1, 2]) {
    expect([time, bootstrap(box, ['--uninstall']).status]).toEqual([time, 0]);
  }
  expect(run(`${box.dir}/node`, 'find', '.', '-not', '-type', 'd').split('\n').sort()).toEqual([
    './etc/tasklogs/agent.config.json',
    './etc/tasklogs/environment',
  ]);
});

test('bootstrap fetches the dependencies of a plain tarball', () => {
  const box = sandbox();
  expect(bootstrap(box, ['--tarball', pack(box, PROJECT), '--', box.root]).status).toBe(0);
  expectSweeps(box, `${box.dir}/node/usr/local/bin/tasklogs`);
});

test('systemd accepts the unit, and promtool the rules', () => {
  const box = sandbox();
  const unit = fs.readFileSync(`${PROJECT}/scripts/tasklogs.service`, 'utf8');
  box.write('..', { 'tasklogs.service': unit.replace('/usr/local/bin/tasklogs', `${PROJECT}/dist/cli/main.js`) });
  expect(spawnSync('systemd-analyze', ['verify', `${box.dir}/tasklogs.service`], { encoding: 'utf8' })).toMatchObject({
    status: 0,
    stderr: '',
  });
  expect(run(PROJECT, 'promtool', 'check', 'rules', 'scripts/tasklogs.rules.yml')).toContain('SUCCESS');
});

test("the unit's capabilities are enough to kill, cut, seal and retire another user's tasks", async ({ skip }) => {
  skip(!IS_ROOT, NEEDS_ROOT);
  const box = sandbox({ task: { fileLimit: '1MiB', retainSize: '1KiB' }, root: { seal: 'always' } });
  const capabilities = /^CapabilityBoundingSet=(.*)/m
    .exec(fs.readFileSync(`${PROJECT}/scripts/tasklogs.service`, 'utf8'))[1]
    .toLowerCase()
    .replaceAll(/ ?cap_/g, ',+');
  for (const directory of [box.write('old', { stdout: 'x' }, 2 * DAY), box.write('flood')]) {
    giveTo(ALICE, directory);
    fs.chmodSync(directory, 0o700);
  }
  const { pid } = box.shell('flood', 'umask 077; exec >stdout; head -c 2M /dev/zero; exec sleep 60', { uid: ALICE });
  await box.grownTo('flood/stdout', 2 * MiB);
  box.spawn(
    'setpriv',
    ['--no-new-privs', `--bounding-set=-all${capabilities}`, process.execPath, `${PROJECT}/dist/cli/main.js`, 'start'],
    { stdio: 'ignore' },
  );
  await until(() => box.mode('flood/stdout') === 0o400);
  expect([
    isAlive(pid),
    box.list(),
    fs.statSync(box.path('flood/stdout')).uid,
    box.read('flood/stdout').length < 2000,
  ]).toEqual([false, ['flood'], ALICE, true]);
});
