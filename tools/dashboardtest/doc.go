// Package dashboardtest tests the dashboard over HTTP and, with the build tag "all", in Chromium.
package dashboardtest
