// Wraps the staged tree as a .deb and as an .rpm. Both use gzip, which the oldest dpkg and rpm that matter can read.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { manifest } from './contents.mjs';
import { licenceNames } from './licences.mjs';
import { PATHS } from './stage.mjs';

const ARCHITECTURE = { x64: { deb: 'amd64', rpm: 'x86_64' }, arm64: { deb: 'arm64', rpm: 'aarch64' } }[process.arch];
/** In both formats a tilde sorts a pre-release before its release. */
const VERSION = manifest.version.replaceAll('-', '~');
const DESCRIPTION = [
  'A daemon and command line that kills a task that logs past its limit, cuts',
  "and removes finished tasks' logs, and archives job history. It includes the",
  'Node.js runtime.',
];

const run = (program, ...args) => execFileSync(program, args, { encoding: 'utf8', stdio: 'pipe', maxBuffer: 2 ** 26 });

/** A maintainer script: the functions that both formats share, and the line that calls one. */
function script(call) {
  return `${fs.readFileSync(`${import.meta.dirname}/lifecycle.sh`, 'utf8')}\n${call}\n`;
}

/** Adds DEBIAN/ to the tree. */
export function buildDeb({ tree, out, revision }) {
  const control = [
    'Package: tasklogs',
    `Version: ${VERSION}-${revision}`,
    `Architecture: ${ARCHITECTURE.deb}`,
    'Maintainer: The tasklogs project',
    'Section: admin',
    'Priority: optional',
    `Installed-Size: ${Number.parseInt(run('du', '-sk', tree), 10)}`,
    'Depends: libc6 (>= 2.28), libstdc++6 (>= 8), libgcc-s1 | libgcc1',
    'Recommends: procps, libgssapi-krb5-2',
    `Description: ${manifest.description}`,
    ...DESCRIPTION.map((line) => ` ${line}`),
  ];
  const scripts = {
    postinst: 'if [ "$1" = configure ] || [ "$1" = abort-remove ]; then after_install; fi',
    prerm: 'if [ "$1" = remove ]; then before_removal; fi',
    postrm: 'if [ "$1" = remove ]; then reload_systemd; fi',
  };
  const sums = execFileSync('find', ['usr', '-type', 'f', '-exec', 'md5sum', '{}', '+'], {
    cwd: tree,
    maxBuffer: 2 ** 26,
  });
  fs.mkdirSync(`${tree}/DEBIAN`);
  fs.writeFileSync(`${tree}/DEBIAN/control`, `${control.join('\n')}\n`);
  fs.writeFileSync(`${tree}/DEBIAN/md5sums`, sums);
  for (const [name, call] of Object.entries(scripts)) {
    fs.writeFileSync(`${tree}/DEBIAN/${name}`, script(call), { mode: 0o755 });
  }
  const file = `${out}/tasklogs_${VERSION}-${revision}_${ARCHITECTURE.deb}.deb`;
  run('dpkg-deb', '--root-owner-group', '-Zgzip', '-z6', '--build', tree, file);
  return file;
}

export function buildRpm({ work, tree, out, revision }) {
  const scriptlet = (call) => script(call).replaceAll('%', '%%');
  const spec = `
Name: tasklogs
Version: ${VERSION}
Release: ${revision}
Summary: ${manifest.description}
License: ${licenceNames()}
AutoReqProv: no
Requires: glibc >= 2.28, libstdc++ >= 8, libgcc, coreutils, /bin/sh
Recommends: procps-ng, krb5-libs

# The files are final: nothing is to strip Node, rewrite a script's first line or add links for debuggers.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _binary_filedigest_algorithm 8

%description
${DESCRIPTION.join('\n')}

%install
cp -a '${tree}/usr' '%{buildroot}/'

%post
${scriptlet('after_install')}
%preun
${scriptlet('if [ "$1" = 0 ]; then before_removal; fi')}
%postun
${scriptlet('if [ "$1" = 0 ]; then reload_systemd; fi')}
%files
%defattr(-,root,root,-)
${PATHS.home}
${PATHS.command}
${PATHS.unit}
%doc ${PATHS.manual}
%dir ${path.dirname(PATHS.licences)}
%license ${PATHS.licences}
`;
  const name = `tasklogs-${VERSION}-${revision}.${ARCHITECTURE.rpm}.rpm`;
  const macros = { _topdir: `${work}/rpm`, _dbpath: `${work}/rpmdb`, _rpmdir: out, _rpmfilename: name };
  const definitions = Object.entries(macros).flatMap(([macro, value]) => ['--define', `${macro} ${value}`]);
  fs.writeFileSync(`${work}/tasklogs.spec`, spec);
  run('rpmbuild', '-bb', '--quiet', '--target', ARCHITECTURE.rpm, ...definitions, `${work}/tasklogs.spec`);
  return `${out}/${name}`;
}
