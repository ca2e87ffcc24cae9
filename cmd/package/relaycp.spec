# `make rpm` builds this, and so does `rpmbuild -tb` on the tarball of `make dist`.

# With LTO, librelaycp.a would not hide its internal names.
%global _lto_cflags %{nil}

Name:           relaycp
Version:        0.2.0
Release:        1%{?dist}
Summary:        Put the same files on many hosts in the time of one copy
License:        MIT
Source0:        relaycp-%{version}.tar.gz

BuildRequires:  gcc make binutils
BuildRequires:  pkgconfig(libcrypto) >= 1.1.1
BuildRequires:  pkgconfig(libarchive) pkgconfig(libzstd) pkgconfig(liblzma) pkgconfig(zlib)
BuildRequires:  pkgconfig(liblz4) pkgconfig(libxxhash) pkgconfig(jansson)
BuildRequires:  pkgconfig(libibverbs) pkgconfig(libfabric) pkgconfig(libcurl) pkgconfig(expat)
Recommends:     openssh-clients libcurl expat
Suggests:       libibverbs libfabric

%description
relaycp copies files to many hosts, which pass the blocks on to each other.
This package uses the system's shared libraries, so the hosts need those too.

%package devel
Summary:        Header, static library and manuals of librelaycp
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description devel
librelaycp sends broadcasts and messages between the ranks of a job.

%global settings LINKAGE=shared PREFIX=%{_prefix} LIBDIR=%{_libdir} CFLAGS='%{optflags}' LDFLAGS='%{?build_ldflags}'

%prep
%setup -q

%build
make %{?_smp_mflags} %{settings}

%install
make install DESTDIR=%{buildroot} %{settings}
# rpm looks for dependencies only in files that are executable.
chmod +x %{buildroot}%{_libdir}/librelaycp.so.0

%post -p /sbin/ldconfig
%postun -p /sbin/ldconfig

%files
%{_bindir}/relaycp
%{_libdir}/librelaycp.so.0
%{_mandir}/man[15]/*
%{_datadir}/bash-completion/completions/relaycp
%{_datadir}/zsh/site-functions/_relaycp
%{_datadir}/fish/vendor_completions.d/relaycp.fish
%doc %{_datadir}/doc/relaycp

%files devel
%{_includedir}/relaycp.h
%{_libdir}/librelaycp.a
%{_libdir}/librelaycp.so
%{_libdir}/pkgconfig/relaycp.pc
%{_mandir}/man3/*
